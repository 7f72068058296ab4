"""Refusing, by name, files that are no tables, though some of them would parse as one."""

import re
from typing import NamedTuple


class _Format(NamedTuple):
    name: str
    suffixes: str
    signature: bytes | None
    """A regular expression for the first bytes, once any gzip is unpacked."""
    advice: str


_FORMATS = (
    _Format(
        "VCF or BCF, whose rows are variants and not samples",
        "vcf|bcf",
        rb"##fileformat=VCF|#CHROM\tPOS\t|BCF\x02",
        "Convert it with `plink2 --vcf FILE --make-bed --out genotypes` (--bcf for BCF), and give "
        "genotypes.bed.",
    ),
    _Format(
        "PLINK's binary format",
        "pgen",
        rb"\x6c\x1b[\x01\x02\x10]",
        "Give a file whose name ends in .bed, which plink2's --make-bed writes.",
    ),
    _Format(
        "a format for genomic features or reads",
        "gff3?|gtf|sam|bam|fasta|fastq",
        rb"##gff-version|@HD\tVN:|BAM\x01",
        "Count the features of each sample, and give a table with a row for each sample.",
    ),
    _Format(
        "the Matrix Market format, whose lines are single entries",
        "mtx",
        rb"%%MatrixMarket",
        "Give it by itself, under a name that ends in .mtx or .mtx.gz.",
    ),
    _Format(
        "JSON",
        "json|jsonl|ndjson",
        rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:',
        "Read it with pandas.read_json, and save it as Parquet or CSV.",
    ),
    _Format(
        "HTML or XML",
        "html?|xml",
        rb"(?i)\s*<(\?xml|!doctype|html|table)",
        "Open it in a spreadsheet program, and save it as CSV or .xlsx.",
    ),
    _Format(
        "Arrow's Feather format",
        "feather|arrow",
        rb"ARROW1|FEA1",
        "Read it with pandas.read_feather, and save it as Parquet.",
    ),
    _Format(
        "an archive other than gzip", "zip|bz2|xz|zst|7z|rar|tar|tgz", None, "Unpack it first."
    ),
    _Format("R's own format", "rds|rda|rdata", None, "Save the table from R as CSV."),
    _Format("SQLite's format", "sqlite3?", rb"SQLite format 3", "Export the table as CSV."),
    _Format("the format of Apple's Numbers", "numbers", None, "Export it as CSV or .xlsx."),
)


def why_no_table(name: str, start: bytes) -> str | None:
    """Name the format of a file that is no table and say what to do, from its name and start."""
    start = start.removeprefix(b"\xef\xbb\xbf")
    for each in _FORMATS:
        is_named = re.search(rf"\.({each.suffixes})(\.b?gz)?$", name, re.I)
        if is_named or (each.signature and re.match(each.signature, start)):
            return f"is in {each.name}, and is not read. {each.advice}"
    return None
