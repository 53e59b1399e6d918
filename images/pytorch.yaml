# PyTorch on one GPU.
build: image
code: .
# This only shows that PyTorch works. Put your own command here, such as: python train.py
command: python -c "import torch; print(torch.__version__, torch.ones(2, device='cuda') * 3)"
gpus: 1
# setup: pip install -r requirements.txt
# volumes: [~/data:/data:ro]
# checkpoint:
#   paths: [checkpoints]  # where the job saves; contrun then resumes it after a crash or a hang
