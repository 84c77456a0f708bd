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

local function head()
  local entry = call('XRANGE', P .. 'ingest', '-', '+', 'COUNT', 1)[1]
  return entry and entry[1]
end

local function apply(id, op)
  if op[1] == 'reject' then
    return call('XADD', P .. 'ingest:rejected', 'MAXLEN', KEPT, '*', 'entry', id, 'reason', op[2], 'fields', op[3])
  end
  return ops[op[1]](unpack(op, 2))
end

-- `entries` are [stream id, operation], where ["reject", reason, fields] sets the entry aside.
-- Returns [how many the caller is done with, how many this call applied, why the next was refused, if it was].
function ops.ingest(entries)
  local first, applied = head(), 0
  for i, entry in ipairs(entries) do
    local id, op = entry[1], entry[2]
    if id == first then
      if work.left < 4 then return { i - 1, applied, false } end
      local ok, value = pcall(apply, id, op)
      if not ok then return { i - 1, applied, type(value) == 'table' and value.message or tostring(value) } end
      -- An earlier publish of this event is still fanning out.
      if op[1] == 'publish' and not value then return { i - 1, applied, false } end
      call('XDEL', P .. 'ingest', id)
      first, applied, work.left = head(), applied + 1, work.left - 0.5
    end
  end
  return { #entries, applied, false }
end

function ops.ingest_status(most)
  local latest, first = {}, head()
  for i, row in ipairs(call('XREVRANGE', P .. 'ingest:rejected', '+', '-', 'COUNT', most) or {}) do
    local values = row[2]
    latest[i] = encode({ entry = values[2], at = tonumber(row[1]:match('^%d+')), reason = values[4], fields = decode(values[6]) })
  end
  local counts = encode({ waiting = call('XLEN', P .. 'ingest'), oldest_at = first and tonumber(first:match('^%d+')) or false,
    rejected = call('XLEN', P .. 'ingest:rejected') })
  return nil, counts:sub(1, -2) .. ',"latest":[' .. table.concat(latest, ',') .. ']}'
end
