name: train
channels:
  - pytorch
  - nvidia
  - conda-forge
  - defaults
dependencies:
  - python=3.11
  - pytorch::pytorch=2.5.1
  - torchvision=0.20.1
  - pytorch-cuda=12.1
  - gxx_linux-64=12.3.0
  - numpy >=1.24, <2
  - cmake
  - pip
  - pip:
      - einops==0.8.0
      - tqdm
