# micromamba create -f envs/gpu.yaml, then in the checkout: pip install --no-deps .
# On a host without a GPU, such as a login node, first: export CONDA_OVERRIDE_CUDA=12.9
name: deepcurl-gpu
channels: [conda-forge, nodefaults]
dependencies:
  - python >=3.11,<3.14
  - faiss >=1.10 cuda*  # faiss-gpu
  - huggingface_hub >=0.30
  - jinja2 >=3.1
  - matplotlib-base >=3.9
  - numpy >=2.0
  - pandas >=2.2
  - pillow >=11.3
  - pyarrow >=18
  - pydantic >=2.9
  - pyyaml >=6
  - rich >=13
  - scikit-learn >=1.5
  - scipy >=1.13
  - seaborn >=0.13
  - pip
  - pip:
      # torch brings its own CUDA libraries. It never shares a process with FAISS.
      - torch>=2.9
      - torchvision>=0.24
      - timm>=1.0.20
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-slurm>=2.8,<3
