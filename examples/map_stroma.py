"""Train the neuroblastoma stroma cascade on annotated slides, and map a new one.

    python examples/map_stroma.py [OUTPUT_DIRECTORY]

The slides are synthetic: their tumor stands in for stroma-poor tissue. With an output
directory, the map is saved there as PNG and as GeoJSON.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from histofeat.datasets import make_cohort
from histofeat.evaluation import fit_by_patient, map_slide
from histofeat.recipes import neuroblastoma_stroma

SIZE, MPP = 448, 0.25  # half the published tile size, as these slides are small

with tempfile.TemporaryDirectory() as directory:
    print("These slides are synthetic.")
    cohort = make_cohort(directory, n_patients=5, n_classes=2, side=900)
    training = cohort.subset(cohort.groups != cohort.groups[-1]).tiles(SIZE, mpp=MPP, min_share=0.8)
    model = fit_by_patient(neuroblastoma_stroma(), training)

    slide_map = map_slide(model, cohort.X[-1], size=SIZE, mpp=MPP)
    print(slide_map)
    print("Tiles decided at levels 0 (finest) to 3:", np.bincount(slide_map.levels, minlength=4))
    if len(sys.argv) > 1:
        output_directory = Path(sys.argv[1])
        output_directory.mkdir(parents=True, exist_ok=True)
        slide_map.write_geojson(output_directory / "stroma.geojson")
        slide_map.plot().figure_.savefig(output_directory / "stroma.png")
