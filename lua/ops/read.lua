-- Operations that read. Given a `client`, info and value also have it told of the run's next change.
local WHOLE_JOURNAL = 2 ^ 19 -- bytes that are read with one command

local function describe(r, most)
  local found = runs.describe(r, most)
  found.input, found.output = unpack(call('HMGET', P .. 'data:' .. r.id, 'input', 'output'))
  return found
end

function ops.info(id, client)
  local r = runs.need(id)
  if client and not r.ended then runs.watch(r, client, true) end
  return describe(r, 1000)
end

-- The input of the run that was created at `stamp`, which its id may no longer name.
function ops.input(id, stamp)
  if runs.need(id).stamp ~= stamp then
    refuse('RunNotFoundError', 'run "' .. id .. '" was removed while it was read, and another has its id now.')
  end
  return call('HGET', P .. 'data:' .. id, 'input')
end

function ops.entry(id, name)
  return journal.get(runs.need(id), name)
end

-- Returns [the value or false, whether the run has ended].
function ops.value(id, key, client)
  local r = runs.need(id)
  local text = call('HGET', P .. 'data:' .. id, '=' .. key)
  if client and not text and not r.ended then runs.watch(r, client, true) end
  return { text, r.ended ~= nil }
end

-- One page of a journal: [next cursor, generation, entries]. The first cursor and the last are '0'.
function ops.journal(id, generation, cursor)
  local r, entries = runs.need(id), {}
  generation = generation or r.generation
  if cursor == '0' and generation == r.generation and r.bytes <= WHOLE_JOURNAL then
    entries = call('HVALS', journal.key(r))
    spend_bytes(r.bytes)
  else
    cursor = scan.hash(journal.key(r, generation), cursor, function(_, text) entries[#entries + 1] = text end)
  end
  return nil, '[' .. encode(cursor) .. ',' .. generation .. ',[' .. table.concat(entries, ',') .. ']]'
end

-- The log's lines from `position` up to `last`, or up to its end: [lines, next position, that end].
-- A position counts the lines that were trimmed too, so it holds still while the run logs more.
function ops.log_page(id, position, last)
  local key, trimmed, lines = P .. 'logs:' .. id, runs.need(id).trimmed or 0, {}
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

function ops.logs(id)
  runs.need(id)
  return nil, '[' .. table.concat(call('LRANGE', P .. 'logs:' .. id, 0, -1), ',') .. ']'
end

local function sources(filter)
  if filter.parent then return { P .. 'children:' .. filter.parent } end
  if filter.tag then return { P .. 'tag:' .. filter.tag } end
  local keys = {}
  for _, workflow in ipairs(filter.workflow and { filter.workflow } or call('SMEMBERS', P .. 'names')) do
    for _, status in ipairs(filter.statuses or runs.STATUSES) do keys[#keys + 1] = runs.index(status, workflow) end
  end
  return keys
end

local function among(value, list)
  for _, item in ipairs(list or {}) do
    if item == value then return true end
  end
end

local function matches(r, filter)
  return r and (not filter.workflow or r.workflow == filter.workflow)
    and (not filter.version or r.version == filter.version)
    and (not filter.statuses or among(runs.status(r), filter.statuses))
    and (not filter.tag or among(filter.tag, r.tags))
end

-- Looks at the next `count` runs older than `before`, newest first. Returns those that match, and the
-- stamp to go on from if there are more.
function ops.list(filter, before, count)
  local newest, floor = {}, filter.since and filter.since .. '000' or '-inf'
  for _, key in ipairs(sources(filter)) do
    local rows = call('ZRANGE', key, before and '(' .. before or '+inf', floor, 'BYSCORE', 'REV', 'LIMIT', 0, count + 1,
      'WITHSCORES')
    for i = 1, #rows, 2 do newest[#newest + 1] = { rows[i], tonumber(rows[i + 1]) } end
    if #newest > count then
      table.sort(newest, function(a, b) return a[2] > b[2] end)
      for i = #newest, count + 2, -1 do newest[i] = nil end
      floor = string.format('%d', newest[#newest][2])
    end
  end
  table.sort(newest, function(a, b) return a[2] > b[2] end)
  local found = {}
  for i = 1, math.min(count, #newest) do
    local r = runs.get(newest[i][1])
    if matches(r, filter) then found[#found + 1] = describe(r, 5) end
  end
  return { found, #newest > count and string.format('%d', newest[count][2]) }
end
