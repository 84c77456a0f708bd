-- When runs ended, and how long they took. No index goes by the time of ending, so records are read.

-- A page of the workflows: [next cursor, workflow -> [runs of the status created before `since`, all of them]].
function ops.ended_counts(status, since, cursor)
  local found = {}
  cursor = scan.set(keys.names, cursor, function(workflow)
    local index = keys.runs(status, workflow)
    found[workflow] = { call('ZCOUNT', index, '-inf', '(' .. since .. '000'), call('ZCARD', index) }
    work.left = work.left - 0.1
  end)
  return { cursor, found }
end

-- Reads the runs at these `ranks` of an index, as far as the allowance goes.
-- Returns [how many ranks it has read, [[ended, milliseconds since creation], ...] of those that ended `since`].
function ops.ended_sample(status, workflow, since, ranks)
  local index, found = keys.runs(status, workflow), {}
  for i, rank in ipairs(ranks) do
    local id = call('ZRANGE', index, digits[rank], digits[rank])[1]
    local run = id and runs.get(id)
    if run and run.updated >= since then found[#found + 1] = { run.updated, run.updated - run.created } end
    work.left = work.left - 0.3
    if work.left <= 0 then return { i, found } end
  end
  return { #ranks, found }
end
