-- The audit's rules for outboxes, and its operations for comparing two partitions (rdurable/store/audit_ties.py).
local STANDSTILL = 60000 -- milliseconds

function audit.partition_rules(whole, each, tools)
  local need = tools.need

  whole['outbox:'] = function(target)
    local moved = tools.score(keys.outboxes, target)
    if not need(moved, 'ties', 'no worker could find the messages in an outbox') then return end
    need(moved > clock.real - STANDSTILL, 'messages', 'messages for another partition have not moved for a minute')
  end
  function each.outboxes(_, target)
    need(tools.exists(keys.outbox .. target), 'leftovers', 'an outbox is listed, but gone')
  end

  each['ties:'] = function(which, id)
    local run = runs.get(id)
    need(run and run.ties and run.ties[which], 'indexes', 'a partition is tied to a run that is gone')
  end
  local run_rule = whole['run:']
  whole['run:'] = function(id)
    run_rule(id)
    local run = runs.get(id)
    for which in pairs(run.real and { [digits[run.real]] = true } or run.shadows or {}) do
      need(tools.in_set(keys.ties .. which, id), 'indexes', 'a run would not be reconciled after a failover')
    end
  end
end

-- The number of the newest message that may be in flight to the peer.
local function newest_for(peer)
  return (call('LINDEX', keys.outbox .. digits[peer], '-1') or ''):sub(3, 18)
end

-- The partitions that this one has ties with.
function ops.audit_peers()
  local peers = {}
  for peer = 0, config.partitions - 1 do
    if call('EXISTS', keys.ties .. digits[peer]) == 1 then peers[#peers + 1] = peer end
  end
  return peers
end

-- A page of this end's ties: [next cursor, newest message, ties].
function ops.audit_ties(peer, cursor)
  local page = {}
  cursor = ties.walk(peer, cursor, function(tie)
    page[#page + 1] = tie
  end)
  return { cursor, newest_for(peer), page }
end

local function is_matched(tie, peer)
  if tie.of_shadow and tie.name then return not ties.verdict(tie) end
  local run, entry = ties.find(tie)
  if tie.name then return entry and entry.open and not entry.due end
  return run and ties.is_in_step(run, tie) and (run.real or ties.has_shadow(run, peer))
end

-- Narrows ties down to those that the other end does not match or, if they are this end's `own`, to those that
-- still stand: [newest message, ties, how many were looked at]. False until the peer's `newest` has been applied.
function ops.audit_suspects(peer, newest, suspects, own)
  if (call('HGET', keys.received, digits[peer]) or '') < newest then return false end
  local left, count = {}, 0
  for _, tie in ipairs(suspects) do
    if count > 0 and work.left <= 0 then break end
    if own and ties.stands(tie, peer) or not own and not is_matched(tie, peer) then left[#left + 1] = tie end
    count = count + 1
  end
  return { newest_for(peer), left, count }
end
