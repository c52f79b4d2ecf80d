# BERT-Tiny learns 77 banking intents (Casanueva et al. 2020) from their labels and from a larger
# model. docs/benchmarks.md says where to get the data, and how to train that teacher.
format-version: 1
task: classify
train: data/banking77/train.jsonl
dev: data/banking77/dev.jsonl
model: google/bert_uncased_L-2_H-128_A-2
head: cls
max-length: 128
teacher: runs/banking77-distilroberta
batch-size: 64
learning-rate: 1.0e-3
head-learning-rate: 1.0e-3
epochs: 30 # matching a teacher takes more steps than fitting the labels
bias-correction: true
eval-every: 100000 # only at the end, so dev chooses nothing
