"""Data on the host: validated, and read in chunks so that it is never densified at once."""

from ebm_jax.data.arrays import Data as Data
from ebm_jax.data.arrays import RowView as RowView
from ebm_jax.data.arrays import compute_value_range as compute_value_range
from ebm_jax.data.arrays import concatenate_chunks as concatenate_chunks
from ebm_jax.data.arrays import get_memmap as get_memmap
from ebm_jax.data.arrays import iter_chunks as iter_chunks
from ebm_jax.data.arrays import map_chunks as map_chunks
from ebm_jax.data.arrays import map_rows as map_rows
from ebm_jax.data.arrays import take_rows as take_rows
from ebm_jax.data.splits import Cases as Cases
from ebm_jax.data.splits import hold_out as hold_out
from ebm_jax.data.summary import DataSummary as DataSummary
from ebm_jax.data.summary import compute_moments as compute_moments
from ebm_jax.data.summary import summarize_rows as summarize_rows
from ebm_jax.data.validation import as_rows as as_rows
from ebm_jax.data.validation import as_weights as as_weights
from ebm_jax.data.validation import check_length as check_length
from ebm_jax.data.validation import is_id_column as is_id_column
