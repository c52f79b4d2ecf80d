# Chinese reading comprehension (Cui et al. 2019). It trains on the data set's dev file, and holds
# out a tenth of its contexts. docs/benchmarks.md says where to get the data.
format-version: 1
task: qa
train: data/cmrc2018/dev.json
dev-split: exact
model: google-bert/bert-base-chinese
max-length: 512
batch-size: 16
learning-rate: 3.0e-5
head-learning-rate: 3.0e-5
epochs: 2
bias-correction: false
