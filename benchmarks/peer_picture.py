"""The pictures that a user would script instead: peer_picture.py METHOD CUBE.npy OUT.png

METHOD is pca, umap, or unblurred-umap. Each of three scores is stretched to red, green and blue.
The whole process is timed, so a method imports only what it uses.
"""

import sys

import numpy as np
from PIL import Image

method, source, target = sys.argv[1:]
cube = np.load(source).astype(np.float32)
if method == "pca":
    from sklearn.decomposition import PCA

    scores = PCA(3).fit_transform(cube.reshape(-1, cube.shape[2]))
else:
    import umap
    from scipy.ndimage import gaussian_filter

    if method == "umap":
        cube = gaussian_filter(cube, (1, 1, 0))
    pixels = cube.reshape(-1, cube.shape[2])
    leading = pixels @ np.linalg.eigh(pixels.T @ pixels)[1][:, -50:]
    scores = umap.UMAP(n_components=3, metric="cosine").fit_transform(leading)
    scores = np.nan_to_num(scores)  # UMAP gives no place to a pixel without neighbors
low, high = np.percentile(scores, [1, 99], axis=0)
rgb = 255 * ((scores - low) / (high - low)).clip(0, 1)
Image.fromarray(rgb.astype(np.uint8).reshape(*cube.shape[:2], 3)).save(target)
