-- Reads for the command line and the dashboard that leave large values in Redis.

-- A run without its input and output.
function ops.outline(id)
  return runs.describe(runs.need(id), 1000)
end

-- A run's output if it has at most `most` bytes, or else its size.
function ops.short_output(id, most)
  local key = keys.data .. id
  local size = call('HSTRLEN', key, 'output')
  if stamped.upgraded and size > 0 then size = envelopes.plain_size(call('HGET', key, 'output')) end
  return size > most and size or call('HGET', key, 'output')
end
