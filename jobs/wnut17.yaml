# Rare and emerging entities (Derczynski et al. 2017). docs/benchmarks.md says where to get the data.
format-version: 1
task: tag
train: data/wnut17/wnut17train.conll
dev: data/wnut17/emerging.dev.conll
model: google/bert_uncased_L-2_H-128_A-2
head: crf
max-length: 256
learning-rate: 3.0e-4
epochs: 8
bias-correction: true
adam-epsilon: 1.0e-8
eval-every: 100000 # only at the end, so dev chooses nothing
