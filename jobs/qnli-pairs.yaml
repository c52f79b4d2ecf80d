# Search for the sentence that answers a question (Rajpurkar et al. 2016; Wang et al. 2018), with
# the settings of a usual sentence-transformers script. docs/benchmarks.md says what the data is.
format-version: 1
task: retrieval
train: data/qnli-pairs/train.jsonl
dev: data/qnli-pairs/dev.jsonl
model: google/bert_uncased_L-2_H-128_A-2
max-length: 128
batch-size: 64
learning-rate: 3.0e-4
epochs: 3
bias-correction: true
adam-epsilon: 1.0e-8
eval-every: 100000 # only at the end, so dev chooses nothing
