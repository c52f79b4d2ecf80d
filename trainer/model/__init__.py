"""BERT as a plain graph, and its pretrained weights. No I/O but loading."""
