# Sentiment of film reviews (Socher et al. 2013), with the settings of a usual PyTorch script.
# docs/benchmarks.md says where to get the data.
format-version: 1
task: classify
train: data/sst2/train.tsv
dev: data/sst2/dev.tsv
model: google/bert_uncased_L-2_H-128_A-2
head: cls
max-length: 128
learning-rate: 1.0e-4
head-learning-rate: 1.0e-4
epochs: 2
bias-correction: true
adam-epsilon: 1.0e-8
eval-every: 100000 # only at the end, so dev chooses nothing
