# conda env create -f environment.yml, from this folder
name: mklrnn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - gxx
  - mkl>=2024.2
  - mkl-include>=2024.2
  - pip
  - pip:
      - .
