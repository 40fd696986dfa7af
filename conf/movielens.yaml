# MovieLens 1M (GroupLens; Harper and Konstan 2015), as a CSV file with the header user_id,movie_id,rating.
#   yeanay run conf/movielens.yaml --set input.path=/where/it/is/ratings.csv
name: movielens
warehouse: ../warehouse/movielens
input:
  path: ../data/ml-1m/ratings.csv.gz
  columns: {user: user_id, item: movie_id, rating: rating}
labels:
  - {when: "rating >= 4", label: positive}
  - {when: "rating <= 2", label: negative}
  - {label: unknown}
# Published figures for this data hold out a fifth. With no validation, the model has to be named.
split: {by: random, validation: 0, test: 0.2}
models:
  als: {}
  bpr: {}
  plain_bpr: {type: bpr, negatives: false}
evaluate: {k: [3, 5, 10]}
recommend: {k: 10, model: bpr}
