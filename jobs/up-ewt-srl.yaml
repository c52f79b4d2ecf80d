# Semantic roles on head words (Universal Propositions, English EWT). It trains on the small dev
# file. docs/benchmarks.md says where to get the data.
format-version: 1
task: tag
train: data/up-ewt-srl/en_ewt-up-dev.conllu
test: data/up-ewt-srl/en_ewt-up-test.conllu
dev-fraction: 0
model: google/bert_uncased_L-2_H-128_A-2
head: bilstm-crf
learning-rate: 5.0e-4
epochs: 5
bias-correction: true
