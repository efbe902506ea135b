# The sweeps on the first screen: the main question on dialogues, its cause on generated text, its limit on
# Wikipedia, and the modern recipe.
lead: [dialogues, planted-topic, pair-objective-any-boundary, modern-recipe]
arms:
  late-mixture: {90/10: 10% reviews, 50/50: 50% reviews, 10/90: 90% reviews}
  paragraph-transfer: {ignored: SOP trained at any boundary, between: SOP trained between paragraphs}
corpora:
  dialogues: dialogues whose turns a simulator ordered
  wikipedia: Wikipedia
  movie-reviews: movie reviews
  wikipedia+movie-reviews: Wikipedia and movie reviews
