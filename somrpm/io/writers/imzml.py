"""Write a table of peaks as continuous imzML. pyimzML's writer holds no pixel size."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from somrpm import __version__
from somrpm._runtime.files import writing
from somrpm._typing import Array
from somrpm.cube import PixelSize

UUID_BYTES = 16
MICROMETERS = ' unitCvRef="UO" unitAccession="UO:0000017" unitName="micrometer"'
MZ_UNIT = ' unitCvRef="MS" unitAccession="MS:1000040" unitName="m/z"'
COUNTS_UNIT = ' unitCvRef="MS" unitAccession="MS:1000131" unitName="number of detector counts"'
CENTROID, PROFILE = ("MS:1000127", "centroid spectrum"), ("MS:1000128", "profile spectrum")
FLOATS = {4: ("MS:1000521", "32-bit float"), 8: ("MS:1000523", "64-bit float")}


def write_imzml(
    path: Path, blocks: Iterable[tuple[Array, Array]], masses: Array,
    shape: tuple[int, int, int], pixel_size: PixelSize | None, profile: bool,
) -> None:  # fmt: skip
    """Write `path` and its .ibd, which are staged.

    `blocks` cover all lines of `shape` = (depth, rows, cols) in order. Each says which of its
    pixels are valid, and gives their values as (pixels, masses), all in one type of float.
    """
    binary, order = path.with_suffix(".ibd"), np.argsort(masses, kind="stable")
    axis, masks, itemsize = masses[order].astype("<f8"), [], 4
    content = hashlib.sha1(axis.data, usedforsecurity=False)
    with writing(binary), binary.open("w+b") as file:
        file.write(bytes(UUID_BYTES) + axis.tobytes())
        for valid, values in blocks:
            masks.append((np.packbits(valid), valid.size))
            content.update(masks[-1][0].data)
            if len(values):
                stored = np.ascontiguousarray(values[:, order], values.dtype.newbyteorder("<"))
                content.update(stored.data)
                file.write(stored.data)
                itemsize = stored.itemsize
        # It comes from the content, so that the same cube always gives the same bytes.
        identifier = uuid.UUID(bytes=content.digest()[:UUID_BYTES], version=4)
        file.seek(0)
        file.write(identifier.bytes)
        file.seek(0)
        checksum = hashlib.file_digest(file, lambda: hashlib.sha1(usedforsecurity=False))
    count = sum(int(np.bitwise_count(bits).sum()) for bits, _ in masks)
    first, size = UUID_BYTES + axis.nbytes, len(axis) * itemsize
    mz_array = _array("mzArray", len(axis), axis.nbytes, UUID_BYTES)
    with writing(path), path.open("w", encoding="ascii", newline="\n") as text:
        sha1 = checksum.hexdigest()
        text.write(_head(identifier, sha1, itemsize, shape, pixel_size, count, profile))
        for index, position in enumerate(_positions(masks, shape)):
            arrays = mz_array + _array("intensityArray", len(axis), size, first + index * size)
            text.write(_spectrum(index, position, len(axis), arrays))
        text.write("</spectrumList>\n</run>\n</mzML>\n")


def _positions(masks: list[tuple[Array, int]], shape: tuple[int, int, int]) -> Iterator[list[int]]:
    """Yield z, y and x of each valid pixel, from 1."""
    start = 0
    for bits, size in masks:
        places = start + np.flatnonzero(np.unpackbits(bits))
        yield from (np.column_stack(np.unravel_index(places, shape)) + 1).tolist()
        start += size


def _term(accession: str, name: str, value: object = "", unit: str = "") -> str:
    vocabulary = accession.partition(":")[0]
    return (
        f'<cvParam cvRef="{vocabulary}" accession="{accession}" name="{name}" '
        f'value="{value}"{unit}/>'
    )


def _array(group: str, length: int, size: int, offset: int) -> str:
    return f"""<binaryDataArray encodedLength="0">
<referenceableParamGroupRef ref="{group}"/>
{_term("IMS:1000103", "external array length", length)}
{_term("IMS:1000104", "external encoded length", size)}
{_term("IMS:1000102", "external offset", offset)}
<binary/>
</binaryDataArray>
"""


def _spectrum(index: int, position: list[int], length: int, arrays: str) -> str:
    z, y, x = position
    return f"""<spectrum id="spectrum={index + 1}" index="{index}" defaultArrayLength="{length}">
<referenceableParamGroupRef ref="spectrum"/>
<scanList count="1">
{_term("MS:1000795", "no combination")}
<scan instrumentConfigurationRef="instrument">
{_term("IMS:1000050", "position x", x)}
{_term("IMS:1000051", "position y", y)}
{_term("IMS:1000052", "position z", z)}
</scan>
</scanList>
<binaryDataArrayList count="2">
{arrays}</binaryDataArrayList>
</spectrum>
"""


def _scan_settings(rows: int, cols: int, pixel_size: PixelSize | None) -> str:
    terms = [
        _term("IMS:1000042", "max count of pixels x", cols),
        _term("IMS:1000043", "max count of pixels y", rows),
    ]
    if pixel_size:
        x, y = 1e6 * pixel_size.x, 1e6 * pixel_size.y
        terms += [
            _term("IMS:1000044", "max dimension x", max(round(cols * x), 1), MICROMETERS),
            _term("IMS:1000045", "max dimension y", max(round(rows * y), 1), MICROMETERS),
            _term("IMS:1000046", "pixel size (x)", f"{x:.12g}", MICROMETERS),
            _term("IMS:1000047", "pixel size y", f"{y:.12g}", MICROMETERS),
        ]
    return "\n".join(terms)


def _head(
    identifier: uuid.UUID, checksum: str, itemsize: int, shape: tuple[int, int, int],
    pixel_size: PixelSize | None, count: int, profile: bool,
) -> str:  # fmt: skip
    external = _term("MS:1000576", "no compression") + _term("IMS:1000101", "external data", "true")
    kind = _term("MS:1000579", "MS1 spectrum") + _term(*PROFILE if profile else CENTROID)
    return f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1">
<cvList count="3">
<cv id="MS" fullName="Proteomics Standards Initiative Mass Spectrometry Ontology"
 URI="https://raw.githubusercontent.com/HUPO-PSI/psi-ms-CV/master/psi-ms.obo"/>
<cv id="UO" fullName="Unit Ontology" URI="http://purl.obolibrary.org/obo/uo.obo"/>
<cv id="IMS" fullName="Mass Spectrometry Imaging Ontology"
 URI="https://raw.githubusercontent.com/imzML/imzML/master/imagingMS.obo"/>
</cvList>
<fileDescription>
<fileContent>
{kind}
{_term("IMS:1000030", "continuous")}
{_term("IMS:1000080", "universally unique identifier", f"{{{str(identifier).upper()}}}")}
{_term("IMS:1000091", "ibd SHA-1", checksum.upper())}
</fileContent>
</fileDescription>
<referenceableParamGroupList count="3">
<referenceableParamGroup id="mzArray">
{_term("MS:1000514", "m/z array", unit=MZ_UNIT)}
{_term(*FLOATS[8])}
{external}
</referenceableParamGroup>
<referenceableParamGroup id="intensityArray">
{_term("MS:1000515", "intensity array", unit=COUNTS_UNIT)}
{_term(*FLOATS[itemsize])}
{external}
</referenceableParamGroup>
<referenceableParamGroup id="spectrum">
{kind}
{_term("MS:1000511", "ms level", 1)}
</referenceableParamGroup>
</referenceableParamGroupList>
<softwareList count="1">
<software id="somrpm" version="{__version__}">
{_term("MS:1000799", "custom unreleased software tool", "somrpm")}
</software>
</softwareList>
<scanSettingsList count="1">
<scanSettings id="scan">
{_scan_settings(*shape[1:], pixel_size)}
</scanSettings>
</scanSettingsList>
<instrumentConfigurationList count="1">
<instrumentConfiguration id="instrument"/>
</instrumentConfigurationList>
<dataProcessingList count="1">
<dataProcessing id="export">
<processingMethod order="1" softwareRef="somrpm">
{_term("MS:1000544", "Conversion to mzML")}
</processingMethod>
</dataProcessing>
</dataProcessingList>
<run id="peaks" defaultInstrumentConfigurationRef="instrument">
<spectrumList count="{count}" defaultDataProcessingRef="export">
"""
