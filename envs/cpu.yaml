# micromamba create -f envs/cpu.yaml, then in the checkout: pip install --no-deps .
name: deepcurl
channels: [conda-forge]
dependencies:
  - python 3.15.*
  - c-compiler  # Snakemake's dependency `immutables` has no wheel for this Python
  - pip
  - pip:
      - chardet>=7.9
      - faiss-cpu>=1.16.1
      - fonttools>=4.69
      - huggingface-hub>=2.9
      - jinja2>=3.1.6
      - matplotlib>=3.11.2
      - numpy>=2.5.5
      - openpyxl>=3.1.5
      - openvino>=2026.5.1; sys_platform == 'linux' and platform_machine == 'x86_64'
      - pandas>=3.1.2
      - pillow>=13.1
      - pillow-heif>=1.10
      - psutil>=7.2.2
      - pyarrow>=27
      - pydantic>=2.14.4
      - python-calamine>=0.12
      - pyyaml>=6.0.5
      - rich>=15
      - scikit-learn>=1.10
      - scipy>=1.18.1
      - seaborn>=0.13.2
      - snakemake>=9.27.2,<10
      - snakemake-executor-plugin-slurm>=2.8,<3
      - threadpoolctl>=3.8
      - timm>=1.1
      - torch>=2.16
      - torchvision>=0.29.2
