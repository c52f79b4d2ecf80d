# Further pretraining on the sentences of Chinese divorce judgments (CAIL 2019). Its output is a
# --model for jobs/cail2019-divorce.yaml. docs/benchmarks.md says where to get the data.
format-version: 1
task: mlm
train: data/cail2019/divorce/train.json
dev-fraction: 0.03
dev-split: exact
split-documents: false
pack-documents: false
model: google-bert/bert-base-chinese
max-length: 128
batch-size: 32
learning-rate: 2.0e-5
epochs: 3
bias-correction: false
