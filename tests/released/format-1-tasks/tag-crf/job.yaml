task: tag
label-column: [tags, kinds]
feature-column: case
model: ../bert
train: ../train.jsonl
dev: ../dev.jsonl
output: run
max-length: 8
batch-size: 5
max-steps: 8
learning-rate: 0.01
log-every: 1
checkpoint-every: 4
