"""One reader for each format of file. Each gives a `Table`."""
