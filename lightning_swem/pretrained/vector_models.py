from lightning_swem.pretrained.models import file_stamps as stamps_of  # SHIM
from lightning_swem.pretrained.models import loading_quietly as loading_quietly  # SHIM
from lightning_swem.pretrained.models import model_folder as model_folder  # SHIM
from lightning_swem.pretrained.models import model_vectors as model_vectors  # SHIM
