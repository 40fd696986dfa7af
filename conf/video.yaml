# Watches and skips, as in KuaiRand-Pure (Gao et al. 2022; CC BY-SA 4.0).
#   yeanay run conf/video.yaml --set input.path=/where/it/is/log.csv
name: video
warehouse: ../warehouse/video
input:
  path: ../data/kuairand/log.csv.gz
  columns: {user: user_id, item: video_id, time: time_ms}
labels:
  - {when: "is_hate = 1", label: negative, confidence: 4}
  - {when: "is_like = 1 OR is_follow = 1 OR is_forward = 1", label: positive, confidence: 2}
  - {when: "long_view = 1", label: positive, weak: true}
  - {when: "play_time_ms < 3000", label: negative, confidence: 0.5, weak: true}
  - {label: unknown}
horizon: 1d
models:
  blend: {}
  als: {}
  bpr: {}
recommend: {k: 10, model: best, caution: auto}
