from lightning_swem.pretrained.vectors import WORD2VEC_WIDTH as WORD2VEC_WIDTH  # SHIM
from lightning_swem.pretrained.vectors import needs_training as is_yet_to_train  # SHIM
from lightning_swem.pretrained.vectors import train_word2vec as train_word2vec  # SHIM
from lightning_swem.pretrained.vectors import wants_word2vec as wants_word2vec  # SHIM
