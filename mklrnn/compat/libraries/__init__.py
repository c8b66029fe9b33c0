"""Repairs for the libraries over Theano, one module for each.

An edit is listed for every module that holds its text in some release; other releases pass it over.
"""

from ..importer import Repair
from .blocks import BLOCKS
from .keras import KERAS
from .lasagne import LASAGNE

# Theano records 8 frames of where a variable was made. For a scan, Keras's layers alone can take more.
SCAN_TRACE = Repair(
    "scan-trace",
    edits={
        "theano.scan_module.scan": {
            "scan_outs = local_op(*scan_inputs)": (
                "scan_outs = local_op(*scan_inputs); 0 < config.traceback.limit < 40 and "
                "[gof.utils.add_tag_trace(first, 40) for first in gof.utils.flatten(scan_outs)[:1]]"
            )
        }
    },
)

LIBRARIES = (*LASAGNE, *KERAS, *BLOCKS, SCAN_TRACE)
