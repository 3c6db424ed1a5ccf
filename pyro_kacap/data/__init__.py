"""Reading what users bring: images, folders and caption files. Nothing here imports torch."""

from pyro_kacap.data.captions import read_captions
from pyro_kacap.data.discovery import find_images
from pyro_kacap.data.images import ImageLike, StoredImage, image_digest, load_image, store_image
from pyro_kacap.data.records import Dataset, Record

__all__ = [
    "Dataset",
    "ImageLike",
    "Record",
    "StoredImage",
    "find_images",
    "image_digest",
    "load_image",
    "read_captions",
    "store_image",
]
