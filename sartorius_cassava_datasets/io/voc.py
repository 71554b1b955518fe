"""Reads a Pascal VOC file: one image's objects, as XML."""

from __future__ import annotations

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from sartorius_cassava_datasets.io.box_records import ROTATED_REMEDY, BoxRecord, BoxRecords
from sartorius_cassava_datasets.io.refusals import Unsupported, remedy_for
from sartorius_cassava_datasets.io.table_labels import class_name, parse_flag
from sartorius_cassava_datasets.io.table_values import number_in, parse_float

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(data: bytes, file: str) -> BoxRecords:
    """The objects' corners as VOC has them: `xyxy`, counted from 1, both ends included."""
    records = BoxRecords(file)
    try:
        root = _parse(data)
    except expat.ExpatError as error:
        problem = f"the file is not valid XML ({expat.ErrorString(error.code)})"
        records.refuse(problem, "Correct it, and save it as UTF-8.", error.lineno)
        return records
    except (ValueError, LookupError) as error:  # Also of an encoding that expat lacks.
        records.refuse(str(error), remedy_for(error, "Save it as UTF-8."))
        return records
    if root.tag != "annotation":
        problem = f"the file starts with <{root.tag[:60]}>, and not with VOC's <annotation>"
        records.refuse(problem, "Export the annotations as Pascal VOC.")
        return records
    # Some tools write 0 for a size that they do not know.
    height, width = (number_in(root.findtext(f"size/{side}", "")) for side in ("height", "width"))
    if height and width:
        records.size = round(height), round(width)
    if records.refuse_too_many(len(root.findall(".//object"))):
        return records
    is_from_zero = root.findtext("owner/name") == "Label Studio"
    # A <part>, such as a person's hand, has a box too, and is no object.
    for element in root.iter("object"):
        row = int(element.attrib["row"])
        try:
            records.boxes.append(_box(element, row, is_from_zero))
        except ValueError as error:
            records.refuse(str(error), remedy_for(error, "Correct or delete the object."), row)
    return records


def _parse(data: bytes) -> Element:
    """The tree, with tags in lower case. Each element's only attribute is its `row`."""
    parser, tree = expat.ParserCreate(), TreeBuilder()

    def refuse_entity(*_: object) -> None:
        raise Unsupported(
            "the file uses XML entities, which are not expanded",
            "Delete its DOCTYPE, and write their text out.",
        )

    def start(tag: str, _: object) -> None:
        tree.start(tag.lower(), {"row": str(parser.CurrentLineNumber)})

    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: tree.end(tag.lower())
    parser.CharacterDataHandler = tree.data
    parser.Parse(data, True)
    return tree.close()


def _box(element: Element, row: int, is_from_zero: bool) -> BoxRecord:
    if _is_rotated(element):
        raise Unsupported("the object is a rotated box", ROTATED_REMEDY)
    if len(element.findall("bndbox")) != 1:
        raise ValueError(f"the object has {len(element.findall('bndbox'))} <bndbox>, not one")
    if not (name := class_name(element.findtext("name", "").strip())):
        raise ValueError("the object has no <name>")
    texts = [element.findtext(f"bndbox/{corner}", "").strip() for corner in _CORNERS]
    if not all(texts):
        raise ValueError(f"the object's <bndbox> has no <{_CORNERS[texts.index('')]}>")
    numbers, note = list(map(parse_float, texts)), ""
    # Decimals, as CVAT always writes them, are places from 0 and not pixels' numbers.
    if is_from_zero or all("." in text for text in texts):
        numbers, note = [numbers[0] + 1, numbers[1] + 1, *numbers[2:]], " (as counted from 1)"
    difficult = element.findtext("difficult", "").strip()
    try:
        is_difficult = difficult.lower() not in ("", "unspecified") and parse_flag(difficult)
    except ValueError as error:
        raise ValueError(f"in <difficult>, {error}") from None
    return BoxRecord(numbers, name, row, is_difficult=bool(is_difficult), note=note)


def _is_rotated(element: Element) -> bool:
    """As roLabelImg and CVAT write it."""
    angles = [element.findtext(path, "") for path in ("bndbox/angle", "angle", "rotation")]
    for attribute in element.findall("attributes/attribute"):
        if attribute.findtext("name") == "rotation":
            angles.append(attribute.findtext("value", ""))
    return element.find("robndbox") is not None or any(map(number_in, angles))
