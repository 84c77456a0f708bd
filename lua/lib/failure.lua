-- Why a run failed, as its worker noted in the record.

-- The record's `failure`, if it tells of this ending. The first release neither writes it nor, at a retry,
-- removes it. rdurable/protocol/failures.py reads the cause of its runs from their errors.
function runs.failure(run)
  return run.failure and run.failure.retried == run.retried and run.failure or nil
end
