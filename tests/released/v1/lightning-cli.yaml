data:
  class_path: lightning_swem.TextDataModule
  init_args:
    batch_size: null
    drop: []
    encoding: null
    format: null
    group: null
    header: null
    keep_case: false
    label: null
    label_separator: null
    labels: null
    seed: 0
    separator: null
    sheet: null
    source: rows.csv
    task: null
    text: null
    text_pair: null
    tokenizer: null
    unlabeled: null
    validation_fraction: 0.1
    weight: null
model:
  class_path: lightning_swem.SWEMModule
  init_args:
    class_weights: null
    embedding_dim: 3
    embedding_dropout: 0.0
    embedding_learning_rate: null
    embedding_mode: null
    head_dropout: 0.3
    head_width: 4
    labels: null
    learning_rate: 0.05
    ngram_buckets: 31
    ngram_learning_rate: null
    ngram_order: 2
    num_labels: null
    optimizer: adagrad
    pooling: concat
    positive_label: null
    task: null
    tokenizer: null
    vectors: null
    vocab_size: null
    window: 5
