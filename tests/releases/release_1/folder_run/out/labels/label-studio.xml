<View>
  <Image name="image" value="$image" />
  <Choices name="label" toName="image" choice="single">
    <Choice value="cat" />
    <Choice value="dog" />
    <Choice value="éléphant" />
  </Choices>
</View>