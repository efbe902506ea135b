# The sweeps on the first screen: the main question on dialogues, its cause on generated text, its limit on
# Wikipedia, and the modern recipe.
lead: [dialogues, planted-topic, pair-objective-any-boundary, modern-recipe]
corpora:
  dialogues: dialogues whose turns a simulator ordered
  wikipedia: Wikipedia
  movie-reviews: movie reviews
  wikipedia+movie-reviews: Wikipedia and movie reviews
