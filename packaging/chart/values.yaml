# Where you pushed what "make image" built, with its tag. Required.
image: ""
imagePullSecrets: []

# The interfaces to filter, which every selected node must have. Required.
interfaces: []

# The text of the policy file: --set-file policy=policy.yaml. Nodes follow a change without a restart.
policy: |
  capacity: auto

# Files that the policy names, such as lists: --set-file 'files.blocked\.txt=blocked.txt'.
files: {}

# Lets "capacity: auto" see the queues of pods that have a network of their own.
# It adds CAP_SYS_ADMIN and CAP_SYS_PTRACE, which amount to root on the node.
seeIntoPods: false

# The node's port for /metrics and /healthz. An empty address serves them on all of the node's addresses.
metrics:
  address: 127.0.0.1
  port: 9842

# The number of a group that may use /run/xdplimit/agent.sock on the node. With none, there is no socket.
socketGroup: null

# More of the agent's variables, as in a container's env and envFrom.
env: []
envFrom: []

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical

# The limiter's tables count as the pod's memory, so a limit must leave room for them.
resources:
  requests: {cpu: 50m, memory: 128Mi}
