-- Operations that read. Given a `client`, info and value also have it told of the run's next change.
-- Given an `incarnation`, they read that run of the id, though it may have been replaced.
local WHOLE_JOURNAL = 2 ^ 19 -- bytes that are read with one command

function ops.info(id, client, incarnation)
  local run = runs.awaited(id, incarnation)
  if client and not run.ended then runs.watch(run, client, true) end
  local found = runs.describe(run, 1000)
  runs.add_payloads(found)
  return found
end

-- The input of the run that was created at `stamp`, which its id may no longer name.
function ops.input(id, stamp)
  if runs.need(id).stamp ~= stamp then
    refuse('RunNotFoundError', 'run "' .. id .. '" was removed while it was read, and another has its id now.')
  end
  return call('HGET', keys.data .. id, 'input')
end

function ops.entry(id, name)
  return journal.get(runs.need(id), name)
end

-- Returns [the value or false, whether the run has ended, its incarnation].
function ops.value(id, key, client, incarnation)
  local run = runs.awaited(id, incarnation)
  local text = call('HGET', runs.data_key(run), '=' .. key)
  if client and not text and not run.ended then runs.watch(run, client, true) end
  return { text, run.ended ~= nil, run.incarnation or 0 }
end

-- One page of a journal: [next cursor, generation, entries]. The first cursor and the last are '0'.
function ops.journal(id, generation, cursor)
  local run, entries = runs.need(id), {}
  generation = generation or run.generation
  if cursor == '0' and generation == run.generation and run.bytes <= WHOLE_JOURNAL then
    entries = call('HVALS', keys.journal(run))
    spend_bytes(run.bytes)
  else
    cursor = scan.hash(keys.journal(run, generation), cursor, function(_, text)
      entries[#entries + 1] = text
    end)
  end
  return nil, '[' .. encode(cursor) .. ',' .. generation .. ',[' .. table.concat(entries, ',') .. ']]'
end

-- The log's lines from `position` up to `last`, or up to its end: [lines, next position, that end].
-- A position counts the lines that were trimmed too, so it holds still while the run logs more.
function ops.log_page(id, position, last)
  local key = keys.logs .. id
  local trimmed = runs.need(id).trimmed or 0
  local lines = {}
  last = math.min(last or math.huge, trimmed + call('LLEN', key))
  position = math.max(position, trimmed)
  while position < last and work.left > 0 do
    local beyond = math.min(position + 10, last)
    for _, line in ipairs(call('LRANGE', key, digits[position - trimmed], digits[beyond - trimmed - 1])) do
      lines[#lines + 1] = line
      spend_bytes(#line)
    end
    position = beyond
  end
  return nil, '[[' .. table.concat(lines, ',') .. '],' .. position .. ',' .. last .. ']'
end
