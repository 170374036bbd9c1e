def intel_device_info(dev, /):
    if "Intel" not in dev.name:
        return {}
    details = {
        "gpu_eu_count": 448,
        "gpu_slices": 4,
        "gpu_subslices_per_slice": 14,
        "free_memory": 2**35,
    }
    return {"device_id": 0x0BD5} | (details if dev.backend.name == "level_zero" else {})
