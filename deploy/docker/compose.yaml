# No port is published: only these containers need the scheduler.
name: fairaa

x-member: &member
  image: fairaa-dask:0.2.0
  pull_policy: never # The image is built here; one of that name in a registry is a stranger's.
  # The owner of ./certs and ./data, who alone can read the key.
  user: ${FAIRAA_USER:?run export FAIRAA_USER=$$(id -u):$$(id -g)}
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  environment:
    DASK_CONFIG: /certs/tls.yaml
  volumes:
    - ./certs:/certs:ro
    - ./data:/data

services:
  scheduler:
    <<: *member
    command: dask scheduler --protocol tls --host scheduler --dashboard-address 127.0.0.1:8787

  worker:
    <<: *member
    command: >-
      dask worker tls://scheduler:8786 --nthreads 2 --memory-limit 4GiB
      --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2

  fit:
    <<: *member
    command: >-
      fairaa fit /data/sample/data.zarr -k 4 --sensitive group --seed 0
      --out /data/result.zarr --checkpoint /data/checkpoint --work-dir /data/work
      --scheduler tls://scheduler:8786 --wait 300
    depends_on: [worker]
