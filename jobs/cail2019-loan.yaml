# Facts in Chinese court judgments on loans (CAIL 2019), sized for two cores.
# docs/benchmarks.md has the scores, and says where to get the data.
format-version: 1
task: multilabel
train: data/cail2019/loan/train.json
dev: data/cail2019/loan/dev.json
labels: data/cail2019/loan/tags.txt
label-names: data/cail2019/loan/selectedtags.txt
rules: jobs/rules/cail2019-loan.txt
model: google-bert/bert-base-chinese
layers: 6
freeze-layers: 4
head: mean
max-length: 200
batch-size: 32
learning-rate: 1.0e-4
head-learning-rate: 1.0e-3
epochs: 2
bias-correction: false
oversample: 2
loss: focal
absent-labels: perfect
eval-every: 100000 # only at the end, so dev does not choose the step
