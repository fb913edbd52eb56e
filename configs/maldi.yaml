# Tissue sections by MALDI or DESI: the matrix around them is left out, and takes no colours.
input:
  drop_off_tissue: true
