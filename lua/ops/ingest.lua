-- The ingest stream. Workers read it and turn each entry into an operation; here it is applied and deleted
-- in one step, and only while it is the stream's head. So it applies once and in order, whoever read it.
--
-- ingest           stream that other programs add to
-- ingest:rejected  stream of the newest entries that could not be applied
--
-- To inspect both:  ["ingest_status", most]  only reads, and returns
--   {waiting: count, oldest_at: epoch ms or false, rejected: count,
--    latest: the newest `most` rejections, newest first, as {entry, at, reason, fields: {name: value}};
--            an empty `latest` is []}
local KEPT = 1000
local LEAST_EXCESS = 256 * 2 ^ 20

-- The id and the size of the first entry from `start` on. Redis cannot give them without the entry.
local function first_from(start)
  local entry, size = call('XRANGE', keys.ingest, start, '+', 'COUNT', '1')[1], 0
  if not entry then return end
  for _, part in ipairs(entry[2]) do
    size = size + #part
  end
  spend_bytes(size)
  return entry[1], size
end

-- The id up to which the stream holds at most `count` entries and `bytes`, or false.
local function look_ahead(count, bytes)
  local last = false
  for _ = 1, count do
    local id, size = first_from(last and '(' .. last or '-')
    if not id or size > bytes then break end
    last, bytes = id, bytes - size
  end
  return last
end

-- Redis has accepted the entries, and only applying them frees their memory, so a full Redis goes on.
-- But a run is far larger than a small entry, and without a ceiling a backlog could exhaust the host.
local function need_room()
  local memory = call('INFO', 'memory')
  local used = tonumber(memory:match('\nused_memory:(%d+)'))
  local most = tonumber(memory:match('\nmaxmemory:(%d+)'))
  if most and most > 0 and used > most + math.max(most / 2, LEAST_EXCESS) then
    refuse(
      'StoreFullError',
      string.format(
        'Redis uses %d MB, far over its maxmemory of %d MB. Raise maxmemory, '
          .. 'delete ended runs or shorten their retention. The entries are kept.',
        used / 1e6,
        most / 1e6
      )
    )
  end
end

local function set_aside(id, reason, fields)
  call('XADD', keys.rejected, 'MAXLEN', KEPT, '*', 'entry', id, 'reason', reason, 'fields', fields)
end

-- Another partition has refused an entry. The worker that sent it there has moved on, so any live one logs it.
function receive.rejected(_, id, reason, fields)
  set_aside(id, reason, fields)
  local worker_id = call('ZRANGE', keys.leases, '-1', '-1')[1]
  if worker_id then workers.tell(worker_id, encode({ 'aside', id, reason })) end
end

-- Returns AGAIN if an earlier publish of this event is still fanning out, or a large run is still being replaced.
local function apply_here(op)
  local value = ops[op[1]](unpack(op, 2))
  return op[1] == 'publish' and not value and AGAIN or value
end

local function apply(id, op, fields)
  if op[1] == 'reject' then return set_aside(id, op[2], op[3]) end
  if config.partitions then return remote.relay(id, op, fields, apply_here) end
  return apply_here(op)
end

-- An entry for this partition, from the stream in the first (lib/relay.lua).
function receive.ingested(source, id, op, fields)
  local ok, value = xpcall(function()
    return apply_here(op)
  end, locate)
  if value == AGAIN then return AGAIN end
  if not ok then outbox.post(source, 'rejected', id, errors.text(value), fields) end
  if remote.token_of(op) then remote.trail(remote.token_of(op)) end
end

function receive.trail(_, token, has_arrived)
  remote.trail(token, has_arrived)
end

-- `entries` are [stream id, operation], where ["reject", reason, fields] sets the entry aside. With several
-- partitions each also has the fields to set aside, should another refuse it.
-- Returns [how many the caller is done with, how many this call applied, why the next was refused, if it was].
-- With `ahead`, which is [count, bytes], a call that finishes adds the id up to which to read next.
function ops.ingest(entries, ahead)
  need_room()
  if config.partitions and outbox.is_clogged(call('HGET', keys.meta, 'unsent') or 0) then
    refuse('StoreFullError', 'too many messages have yet to reach other partitions. Check that every Redis node is up.')
  end
  local head, applied = nil, 0
  for i, entry in ipairs(entries) do
    local id, op = entry[1], entry[2]
    if applied > 0 and work.left < 4 then return { i - 1, applied, false } end
    head = head or first_from('-')
    if id == head then
      work.left = math.max(work.left, 4) -- a large entry has spent it all, and may have waiters to reach
      local ok, value = xpcall(function()
        return apply(id, op, entry[3])
      end, locate)
      if not ok then return { i - 1, applied, errors.text(value) } end
      if value == AGAIN then return { i - 1, applied, false } end
      call('XDEL', keys.ingest, id)
      head, applied = nil, applied + 1
      work.left = work.left - 0.5
    end
  end
  return { #entries, applied, false, ahead and look_ahead(unpack(ahead)) }
end

function ops.ingest_status(most)
  local latest, first = {}, first_from('-')
  for i, row in ipairs(call('XREVRANGE', keys.rejected, '+', '-', 'COUNT', most) or {}) do
    local values = row[2]
    latest[i] =
      encode({ entry = values[2], at = tonumber(row[1]:match('^%d+')), reason = values[4], fields = decode(values[6]) })
  end
  local counts = encode({
    waiting = call('XLEN', keys.ingest),
    oldest_at = first and tonumber(first:match('^%d+')) or false,
    rejected = call('XLEN', keys.rejected),
  })
  return nil, counts:sub(1, -2) .. ',"latest":[' .. table.concat(latest, ',') .. ']}'
end
