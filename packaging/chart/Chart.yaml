apiVersion: v2
name: xdplimit
description: Drops floods in each node's network driver, with XDP
version: 0.1.0
