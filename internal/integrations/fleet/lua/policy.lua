-- A stored policy is a hash: its body, the pieces of its lists, and a head made
-- of its stamp and a checksum. One that is unconfirmed is under the key "trial", and
-- expires. ARGV[1] names the operation.

local policy, trial = KEYS[1], KEYS[2]
local slots = { policy = policy, trial = trial }
local operations = {}

local function head_for(stamp, body)
  return whole(stamp) .. ' ' .. redis.sha1hex(whole(stamp) .. body)
end

-- intact returns a slot's head and body. It clears a damaged slot, which the hosts then restore.
local function intact(key)
  local head, body = unpack(call('HMGET', key, 'head', 'body'))
  if head and body and head == head_for(stamp_of(head), body) and (key == policy or call('PTTL', key) >= 0) then
    return head, body
  end
  call('UNLINK', key)
  return '', ''
end

local function store(key, stamp, first)
  local head = head_for(stamp, ARGV[first])
  call('UNLINK', key)
  call('HSET', key, 'head', head, 'body', ARGV[first])
  for i = first + 1, #ARGV, 2 do
    call('HSET', key, ARGV[i], ARGV[i + 1])
  end
  return { head }
end

-- publish: milliseconds to confirm within, or 0; the body; names and pieces.
function operations.publish()
  local stamp = stamp_after(math.max(stamp_of((intact(policy))), stamp_of((intact(trial)))))
  if ARGV[2] == '0' then
    -- Like a host, the fleet takes no other change for a confirmation.
    return call('EXISTS', trial) == 1 and { '', whole(call('PTTL', trial)) } or store(policy, stamp, 3)
  end
  local head = store(trial, stamp, 3)
  call('PEXPIRE', trial, ARGV[2])
  return head
end

-- restore: the stamp that it had; the body; names and pieces.
function operations.restore()
  local stamp = stamp_of(ARGV[2])
  if stamp <= stamp_of((intact(policy))) then
    return {}
  end
  return store(policy, stamp, 3)
end

-- read: the slot.
function operations.read()
  local key = slots[ARGV[2]]
  local head, body = intact(key)
  return { head, body, whole(call('PTTL', key)) }
end

-- piece: the slot; its head; the piece's name.
function operations.piece()
  local key = slots[ARGV[2]]
  if call('HGET', key, 'head') ~= ARGV[3] then
    return {}
  end
  return { call('HGET', key, ARGV[4]) or '' }
end

-- discard: the slot; its head.
function operations.discard()
  local key = slots[ARGV[2]]
  if call('HGET', key, 'head') == ARGV[3] then
    call('UNLINK', key)
  end
  return {}
end

-- confirm: the trial's head.
function operations.confirm()
  if intact(trial) ~= ARGV[2] then
    return {}
  end
  call('RENAME', trial, policy)
  call('PERSIST', policy)
  return { ARGV[2] }
end

return operations[ARGV[1]]()
