"""Checks that `rankwire topo` and `rankwire doctor` say what nvidia-smi says."""

import json
import re
import subprocess


def output(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


topo, doctor = (json.loads(output(f"rankwire {tool} --json")) for tool in ["topo", "doctor"])
fields = "name,uuid,pci.bus_id,memory.total,compute_cap,temperature.gpu,clocks.mem"
rows = output(f"nvidia-smi --query-gpu={fields} --format=csv,noheader,nounits").splitlines()
details = output("nvidia-smi --query")
bars = re.findall(r"BAR1 Memory Usage\s+Total\s+: (\d+) MiB", details)
assert len(rows) == len(topo["gpus"]) == len(doctor["gpus"]) == len(bars), (rows, topo, doctor)

for row, bar, gpu in zip(rows, bars, topo["gpus"]):
    name, uuid, bus_id, mebibytes, capability, temperature, memory_clock = row.split(", ")
    bus_id = bus_id.lower().removeprefix("0000")
    assert (gpu["name"], gpu["uuid"], gpu["bus_id"]) == (name, uuid, bus_id), (gpu, row)
    assert (gpu["memory_bytes"] >> 20, gpu["bar_bytes"] >> 20) == (int(mebibytes), int(bar)), (gpu, row, bar)
    assert (gpu["architecture"], gpu["memory_clock_mhz"]) == ("sm_" + capability.replace(".", ""), int(memory_clock))
    assert abs(gpu["temperature_celsius"] - int(temperature)) <= 5, (gpu, row)
    [seen] = [seen for seen in doctor["gpus"] if seen["bus_id"] == bus_id]
    # The driver keeps a little of the memory for itself.
    assert seen["name"] == name and 0.95 < seen["memory_bytes"] / gpu["memory_bytes"] <= 1, (seen, row)

[version] = re.findall(r"CUDA Version\s+: ([\d.]+)", details)
[driver] = [check for check in doctor["checks"] if check["capability"] == "CUDA driver"]
assert driver["works"] and f"version {version}," in driver["reason"], (driver, version)
