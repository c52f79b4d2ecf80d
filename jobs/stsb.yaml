# Similarity of sentence pairs (Cer et al. 2017), with the settings of a usual PyTorch script.
# docs/benchmarks.md says where to get the data.
format-version: 1
task: regress
train: data/stsb/train.tsv
dev: data/stsb/dev.tsv
model: google/bert_uncased_L-2_H-128_A-2
head: cls
max-length: 128
learning-rate: 3.0e-4
head-learning-rate: 3.0e-4
epochs: 4
bias-correction: true
adam-epsilon: 1.0e-8
eval-every: 100000 # only at the end, so dev chooses nothing
