-- Operations that read. Given a `client`, info and value also have it told of the run's next change.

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
  local r = runs.get(id)
  local text = r and r.stamp == stamp and call('HGET', P .. 'data:' .. id, 'input')
  spend_bytes(text and #text or 0)
  return text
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

-- One page of a journal, sized by its average entry: [next cursor, generation, entries].
function ops.journal(id, generation, cursor)
  local r = runs.need(id)
  generation = generation or r.generation
  local count = math.max(1, math.min(1000, math.floor(1e6 * (r.entries + 1) / (r.bytes + 1))))
  local page, entries = call('HSCAN', journal.key(r, generation), cursor, 'COUNT', count), {}
  for i = 2, #page[2], 2 do entries[i / 2] = page[2][i] end
  return nil, '["' .. page[1] .. '",' .. generation .. ',[' .. table.concat(entries, ',') .. ']]'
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

function ops.stats()
  local stats = { now = clock.now, counts = {}, queues = {}, workers = {} }
  for _, workflow in ipairs(call('SMEMBERS', P .. 'names')) do
    stats.counts[workflow] = {}
    for _, status in ipairs(runs.STATUSES) do
      stats.counts[workflow][status] = call('ZCARD', runs.index(status, workflow))
    end
  end
  for _, queue in ipairs(call('SMEMBERS', P .. 'backlog')) do
    local first = runs.get(call('ZRANGE', P .. 'ready:' .. queue, 0, 0)[1] or '')
    stats.queues[queue] = { call('ZCARD', P .. 'ready:' .. queue), first and first.updated or clock.now }
  end
  for _, id in ipairs(call('ZRANGE', P .. 'leases', clock.real, '+inf', 'BYSCORE')) do
    local row = call('HMGET', P .. 'worker:' .. id, 'info', 'places')
    stats.workers[id] = { decode(row[1]), tonumber(row[2]), call('SCARD', P .. 'owned:' .. id) }
  end
  stats.timers = call('ZCARD', P .. 'timers')
  stats.tokens, stats.events = call('SCARD', P .. 'tokens'), call('SCARD', P .. 'buffered')
  stats.memory = call('INFO', 'memory')
  return stats
end
