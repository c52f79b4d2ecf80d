# Two kinds of part of speech at once (Universal Dependencies, English EWT). It trains on the
# treebank's small dev file. docs/benchmarks.md says where to get the data.
format-version: 1
task: tag
train: data/ud-ewt/en_ewt-ud-dev.conllu
test: data/ud-ewt/en_ewt-ud-test.conllu
dev-fraction: 0
label-column: [upos, xpos]
model: google/bert_uncased_L-2_H-128_A-2
head: crf
learning-rate: 5.0e-4
head-learning-rate: 2.0e-3
epochs: 8
bias-correction: true
