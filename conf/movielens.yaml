# MovieLens 1M (GroupLens; Harper and Konstan 2015), as a CSV file with the header user_id,movie_id,rating.
#   yeanay run conf/movielens.yaml --set input.path=/where/it/is/ratings.csv
name: movielens
warehouse: ../warehouse/movielens
input:
  path: ../data/ml-1m/ratings.csv.gz
  columns: {user: user_id, item: movie_id, rating: rating}
# Titles for the report:
# items: {path: ../data/ml-1m/movies.dat, names: [item_id, title, genres], options: {encoding: latin-1}}
labels:
  - {when: "rating >= 4", label: positive}
  - {when: "rating <= 2", label: negative}
  - {label: unknown}
# Published figures for this data hold out a fifth. With no validation, the model has to be named.
split: {by: random, validation: 0, test: 0.2}
models:
  als: {}
  # Leans harder on the dislikes than the defaults do.
  bpr: {few_likes: 0, liked_over_rejected: 1.6, unseen_over_rejected: 0.5}
  plain_bpr: {type: bpr, negatives: false}
  blend:
    members:
      ease: {regularization: 800, negative_target: -2}
      bpr: {rank: 128, epochs: 60, few_likes: 0, liked_over_rejected: 0.2, unseen_over_rejected: 0.02}
    weights: {ease: 4}
evaluate: {k: [3, 5, 10]}
recommend: {k: 10, model: blend, caution: 6}
gate: {max_silence: null}  # This log never grows.
