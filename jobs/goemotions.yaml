# 28 emotions in Reddit comments (Demszky et al. 2020), with the settings of a usual PyTorch script.
# docs/benchmarks.md says where to get the data.
format-version: 1
task: multilabel
train: data/goemotions/train.tsv
dev: data/goemotions/dev.tsv
labels: data/goemotions/labels.txt
model: google/bert_uncased_L-2_H-128_A-2
head: cls
max-length: 128
learning-rate: 3.0e-4
head-learning-rate: 3.0e-4
epochs: 4
bias-correction: true
adam-epsilon: 1.0e-8
prior-bias: false
tune-thresholds: false
eval-every: 100000 # only at the end, so dev chooses nothing
