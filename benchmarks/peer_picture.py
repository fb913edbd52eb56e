"""The pictures that a user would script instead: peer_picture.py METHOD CUBE.npy OUT.npy

METHOD is pca, umap, or blurred-umap. Each of three scores is stretched to red, green and blue.
"""

import sys

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA

method, source, target = sys.argv[1:]
cube = np.load(source).astype(np.float32)
if method == "blurred-umap":
    cube = gaussian_filter(cube, (1, 1, 0))
pixels = cube.reshape(-1, cube.shape[2])
if method == "pca":
    scores = PCA(3).fit_transform(pixels)
else:
    import umap

    leading = pixels @ np.linalg.eigh(pixels.T @ pixels)[1][:, -50:]
    scores = umap.UMAP(n_components=3, metric="cosine").fit_transform(leading)
low, high = np.nanpercentile(scores, [1, 99], axis=0)
rgb = 255 * np.nan_to_num((scores - low) / (high - low)).clip(0, 1)
np.save(target, rgb.astype(np.uint8).reshape(*cube.shape[:2], 3))
