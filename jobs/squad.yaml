# SQuAD 2.0 (Rajpurkar et al. 2018), with BERT's usual settings for it. docs/qa.md has the details.
format-version: 1
task: qa
train: data/squad/train-v2.0.json
dev: data/squad/dev-v2.0.json
model: google-bert/bert-base-uncased
batch-size: 32
learning-rate: 3.0e-5
head-learning-rate: 3.0e-5
epochs: 2
bias-correction: false
