# TRANSITIONAL: for cli/slurm_detect.py
from envforge.report.machine import as_json

machine_document = as_json
