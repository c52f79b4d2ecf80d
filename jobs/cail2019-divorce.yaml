# Facts in Chinese court judgments on divorce (CAIL 2019), sized for two cores.
# docs/benchmarks.md has the scores, and says where to get the data.
format-version: 1
task: multilabel
train: data/cail2019/divorce/train.json
dev: data/cail2019/divorce/dev.json
labels: data/cail2019/divorce/tags.txt
label-names: data/cail2019/divorce/selectedtags.txt
rules: jobs/rules/cail2019-divorce.txt
model: google-bert/bert-base-chinese
freeze-layers: 8
head: rcnn
max-length: 128
batch-size: 32
learning-rate: 2.0e-4
head-learning-rate: 1.0e-3
bias-correction: true
adam-epsilon: 1.0e-8
epochs: 2
oversample: 6
loss: focal
absent-labels: perfect
eval-every: 100000 # only at the end, so dev does not choose the step
