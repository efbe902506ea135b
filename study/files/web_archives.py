"""The pages of a web archive that holds extracted text, such as Common Crawl's WET files, through warcio."""

from collections.abc import Iterator
from pathlib import Path

from study.errors import StudyError
from study.files.text import open_bytes

PAGE_COLUMNS = ("url", "text")
ADVICE = "Take the crawl's WET files, or extract the text first."


def read_pages(path: Path, encoding: str = "") -> Iterator[dict[str, str]]:
    """Each page's address and text. The archive's own headers and notes are left out."""
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    number = pages = 0
    with open_bytes(path) as raw:
        records = WARCIterator(raw, no_record_parse=True)
        try:
            for number, record in enumerate(records, 1):
                if record.rec_type == "response":
                    raise StudyError(f"{path}: raw pages (WARC) are not read. {ADVICE}")
                content = record.raw_stream.read()
                records.read_to_end()
                if records.err_count or len(content) != record.length:
                    raise ArchiveLoadFailed(f"record {number} is not as long as its Content-Length")
                if record.rec_type == "conversion" or (
                    record.rec_type == "resource" and str(record.content_type).startswith("text/plain")
                ):
                    pages += 1
                    url = record.rec_headers.get_header("WARC-Target-URI", "")
                    yield {"url": url, "text": content.decode(encoding or "utf-8")}
        except (ArchiveLoadFailed, UnicodeError) as error:
            cause = " ".join(str(error).split())[:120]
            raise StudyError(
                f"{path}, record {number}: the web archive is cut off or damaged: {cause}."
            ) from None
    if not pages:
        raise StudyError(f"{path}: this web archive holds no text, but only metadata, as WAT does. {ADVICE}")
